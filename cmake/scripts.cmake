# Embeds the program's shell scripts. Each host/app/launch/scripts/NAME.sh becomes the header
# "scripts/NAME.h", which defines its text as NAME_SCRIPT.
file(GLOB scripts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/host/app/launch/scripts/*.sh)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  string(TOUPPER ${name} upper_name)
  file(READ ${script} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  file(CONFIGURE OUTPUT generated/scripts/${name}.h
    CONTENT "static const char ${upper_name}_SCRIPT[] = {${bytes}0};\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
endforeach()
target_include_directories(thorring_app PRIVATE ${PROJECT_BINARY_DIR}/generated)
