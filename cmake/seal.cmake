# Links OBJECTS into the one object OUTPUT, in which only the oar_ functions are global. A static
# library has no other way to keep its insides, and its copy of Highway, from a program's own.
function(step)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Outside their groups, inline functions cannot be dropped in favour of the program's.
step(${LINKER} -r --force-group-allocation -o ${OUTPUT} ${OBJECTS})

# GCC's "unique" variables become local only by way of weak. Binutils before 2.39 leave them global,
# so they also get names that cannot clash.
step(${NM} --defined-only --portability ${OUTPUT} OUTPUT_FILE ${OUTPUT}.symbols)
file(STRINGS ${OUTPUT}.symbols renamings REGEX " u ")
list(TRANSFORM renamings REPLACE "^([^ ]+) .+" "--redefine-sym=\\1=oarlock.\\1")
step(${OBJCOPY} ${renamings} --wildcard --weaken-symbol=oarlock.* ${OUTPUT})
step(${OBJCOPY} --wildcard --keep-global-symbol=oar_* ${OUTPUT})
