(* A program with no function to call: its initialisers are all that it does. *)
let pairs = Provider.opaque [ Provider.pair; Provider.pair ]
let swapped = match pairs with (a, b) :: rest -> (b, a) :: rest | [] -> []
