/* The default runtime, for programs in C. A reference is a pointer in address space 1. */
#define GC __attribute__((address_space(1)))
#define NOINLINE __attribute__((noinline))

void GC *gc_alloc(long ref_fields, long raw_bytes);
void gc_poll(void);
