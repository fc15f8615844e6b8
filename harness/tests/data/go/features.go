// Shapes of code that the analysis must follow with no alarm.

package main

import "unsafe"

// A test finds the bitmaps of this argument by their width, and damages them.
type many struct{ nodes [19]*node }

//go:noinline
func wide(all many) int {
	pause()
	return all.nodes[0].value + keep(all.nodes[0])
}

type valued interface{ get() int }

func (n *node) get() int { return n.value }

// The word that points to the method table is read after a call, and no map lists it.
//
//go:noinline
func method(v valued, others []valued) int {
	first := others[0]
	pause()
	if n, ok := v.(*node); ok {
		return n.value
	}
	return v.get() + first.get()
}

// A uintptr may be the address of memory that is not the collector's.
//
//go:noinline
func peek(address uintptr, n *node) int {
	pause()
	return *(*int)(unsafe.Pointer(address)) + n.value
}

var static int

type large struct {
	nodes [300]*node
}

// Large variables are cleared and copied by helpers and by loops.
//
//go:noinline
func copies(a *many, b *large) (sum int) {
	for i := 0; i < 2; i++ {
		small, big := *a, *b
		pause()
		sum += wide(small) + big.nodes[i].value
		pause()
	}
	return sum
}

// An old pointer lies where the results come back.
//
//go:noinline
func results(f func(many) many, all many) int {
	return f(f(all)).nodes[1].value
}

//go:noinline
func fill(to **node) { *to = &node{} }

//go:noinline
func filled() int {
	var n *node
	fill(&n)
	pause()
	return n.value
}

// Unless it is optimised, only the pointer is listed, and keeps the variable alive.
//
//go:noinline
func indirect(n *node) int {
	pointer := &node{n, 1}
	pause()
	return pointer.next.value
}

//go:noinline
func recovered(n *node) (result *node) {
	defer func() {
		if recover() != nil {
			result = n
		}
	}()
	panic(n.value / n.next.value)
}

//go:noinline
func table(choice int, n *node) int {
	switch choice {
	case 0, 7:
		pause()
	case 1, 9:
		n = n.next
	case 2, 5:
		return keep(n)
	case 3, 8:
		n.next = &node{n.next, 3}
	case 4, 6:
		return onStack(n) + n.value
	}
	return n.value
}

//go:noinline
func collect[K comparable, V any](from map[K]V, in, out chan V) (all []V) {
	for _, value := range from {
		select {
		case other := <-in:
			all = append(all, other)
		case out <- value:
		default:
		}
	}
	return all
}

func features() int {
	n, all, big := &node{&node{}, 1}, many{}, &large{}
	for i := range all.nodes {
		all.nodes[i], big.nodes[i] = n, n
	}
	return method(n, []valued{n}) + copies(&all, big) + results(func(m many) many { return m }, all) + filled() +
		indirect(n) +
		peek(uintptr(unsafe.Pointer(&static)), n) +
		recovered(n).value + table(3, n) + len(collect(map[string]*node{"n": n}, nil, nil))
}
