# The loops that convert between floats and levels run on every call, or over every weight.
set_source_files_properties(src/qnn/levels.c src/lower/fixed/weights.c src/lower/fixed/weight_levels.c
   src/lower/fixed/constants.c PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;$<$<C_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>")
