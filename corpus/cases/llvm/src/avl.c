/* Inserts 8n keys into a persistent AVL tree, keeping every fourth version alive.
   entry(n) = a checksum of all the versions kept. */
#include "gc.h"

typedef struct node GC *tree;
struct node { tree left, right; long key, height; };

typedef struct version GC *history;
struct version { tree root; history older; };

static long height(tree t) { return t ? t->height : 0; }

NOINLINE static tree make(tree left, long key, tree right) {
    tree t = gc_alloc(2, 16);
    t->left = left;
    t->right = right;
    t->key = key;
    t->height = 1 + (height(left) > height(right) ? height(left) : height(right));
    return t;
}

static tree balance(tree l, long key, tree r) {
    if (height(l) > height(r) + 1) {
        if (height(l->left) >= height(l->right)) return make(l->left, l->key, make(l->right, key, r));
        tree m = l->right;
        return make(make(l->left, l->key, m->left), m->key, make(m->right, key, r));
    }
    if (height(r) > height(l) + 1) {
        if (height(r->right) >= height(r->left)) return make(make(l, key, r->left), r->key, r->right);
        tree m = r->left;
        return make(make(l, key, m->left), m->key, make(m->right, r->key, r->right));
    }
    return make(l, key, r);
}

static tree insert(tree t, long key) {
    if (!t) return make(0, key, 0);
    if (key < t->key) return balance(insert(t->left, key), t->key, t->right);
    if (key > t->key) return balance(t->left, t->key, insert(t->right, key));
    return t;
}

static long checksum(tree t, long sum) {
    if (!t) return sum;
    gc_poll();
    return checksum(t->right, (checksum(t->left, sum) * 31 + t->key + t->height) % 1000003);
}

long entry(long n) {
    tree t = 0;
    history kept = 0;
    for (long i = 0; i < 8 * n; i++) {
        t = insert(t, i * i * 37 % 101);
        if (i % 4 == 3) {
            history next = gc_alloc(2, 0);
            next->root = t;
            next->older = kept;
            kept = next;
        }
    }
    long sum = 0;
    for (; kept; kept = kept->older) sum = checksum(kept->root, sum);
    return sum;
}
