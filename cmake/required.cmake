# What no build can do without. One error names the packages of all that is missing.
find_package(Threads REQUIRED)
find_package(JPEG)
find_package(PNG)
find_package(ZLIB)

set(missing "")
macro(require found what on_debian on_fedora on_suse on_alpine)
  if(NOT ${found})
    list(APPEND missing "${what}")
    string(APPEND debian_packages " ${on_debian}")
    string(APPEND fedora_packages " ${on_fedora}")
    string(APPEND suse_packages " ${on_suse}")
    string(APPEND alpine_packages " ${on_alpine}")
  endif()
endmacro()

require(JPEG_FOUND libjpeg-turbo libjpeg-dev libjpeg-turbo-devel libjpeg8-devel libjpeg-turbo-dev)
require(PNG_FOUND libpng libpng-dev libpng-devel libpng16-devel libpng-dev)
require(ZLIB_FOUND zlib zlib1g-dev zlib-devel zlib-devel zlib-dev)
if(FEEDLINE_PYTHON)
  if(CMAKE_VERSION VERSION_LESS 3.26)
    message(FATAL_ERROR "FEEDLINE_PYTHON needs CMake 3.26 or later; `pip install .` brings its own")
  endif()
  find_package(Python 3.11 COMPONENTS Interpreter Development.SABIModule)
  require(Python_FOUND "Python 3.11 or later" python3-dev python3-devel python3-devel python3-dev)
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Feedline needs the headers and libraries of: ${missing}. Install them with\n"
    "  Debian, Ubuntu:  apt-get install${debian_packages}\n"
    "  Fedora, RHEL:    dnf install${fedora_packages}\n"
    "  SUSE:            zypper install${suse_packages}\n"
    "  Alpine:          apk add${alpine_packages}\n")
endif()
