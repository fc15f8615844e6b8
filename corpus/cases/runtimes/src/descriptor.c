/* The allocator takes a type, which lists the offsets of the references. */
#include "common.h"

struct type { unsigned size, references; unsigned short offsets[2]; };
typedef struct node GC *node;
struct node { long value; node next; };
static const struct type node_type = { sizeof(struct node), 1, { 8 } };

void GC *rt_new(const struct type *);
void rt_write_barrier(void GC *object, long offset, void GC *value);
void rt_panic(void);

long entry(long n) {
    node list = 0;
    for (long i = 1; i <= n; i++) {
        held rest = (held)list;
        list = rt_new(&node_type);
        list->value = i;
        rt_write_barrier(list, 8, (void GC *)rest);
    }
    long sum = 0;
    for (; list; list = list->next) {
        if (((const struct type *GC *)list)[-1] != &node_type) rt_panic();
        sum += list->value;
    }
    return sum;
}
