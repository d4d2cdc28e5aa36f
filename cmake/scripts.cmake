# Embeds the program's shell scripts. Each host/app/launch/scripts/NAME.sh becomes the header
# "scripts/NAME.h", which defines the script's text as NAME_SCRIPT.
#
# The text is run with `sh -c`, so it appears in ps and in sudo's log. To keep those readable, the
# text starts with the file's name and has no comment lines, blank lines or indentation. A script
# must therefore be ASCII, with no here-document and no string that spans lines.
file(GLOB scripts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/host/app/launch/scripts/*.sh)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  string(TOUPPER ${name} upper_name)
  file(READ ${script} text)
  string(REGEX REPLACE "\n *#[^\n]*" "" text "\n${text}")
  string(REGEX REPLACE "\n[ \n]+" "\n" text "${text}")
  string(HEX "# thorring: ${name}.sh${text}" hex)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  file(CONFIGURE OUTPUT generated/scripts/${name}.h
    CONTENT "static const char ${upper_name}_SCRIPT[] = {${bytes}0};\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
endforeach()
target_include_directories(thorring_app PRIVATE ${PROJECT_BINARY_DIR}/generated)
