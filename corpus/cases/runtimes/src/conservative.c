/* Nothing says which words are references, and the program brings its own allocator. */
#include "common.h"

typedef struct node GC *node;
struct node { long value; node next; };
extern void GC *system_allocate(long bytes);
void log_event(long what);

__attribute__((weak)) NOINLINE void GC *GC_malloc(long bytes) { return system_allocate(bytes); }

long entry(long n) {
    if (n < 0) log_event(n); /* Never called, so it needs no description. */
    node list = 0;
    for (long i = 1; i <= n; i++) {
        held rest = (held)list;
        list = GC_malloc(sizeof(struct node));
        list->value = i;
        list->next = (node)rest;
    }
    long sum = 0;
    for (; list; list = list->next) sum += list->value;
    return sum;
}
