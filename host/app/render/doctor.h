/* Prints the doctor's report for people: tables of facts, the findings, and the step time. */
#pragma once

#include "app/records/doctor.h"

void print_doctor_report(const struct doctor_report *report, FILE *stream);
