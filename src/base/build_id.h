/* A hash of the sources that this binary was built from, in hexadecimal. cmake/build_id.cmake defines it. */
#pragma once

extern const char BUILD_ID[];
