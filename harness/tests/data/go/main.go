package main

type node struct {
	next  *node
	value int
}

//go:noinline
func pause() { println() }

// Its argument is live across the first call only, and its local across both.
//
//go:noinline
func keep(argument *node) int {
	local := argument.next
	pause()
	sum := argument.value
	pause()
	return sum + local.value
}

//go:noinline
func look(n *node) int { return n.value }

//go:noinline
func onStack(next *node) int {
	n := node{next, 1}
	return look(&n)
}

func main() { println(keep(&node{next: &node{}}), onStack(nil), features()) }
