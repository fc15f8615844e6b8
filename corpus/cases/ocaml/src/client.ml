(* Its initialiser needs Provider's to have run. *)
external ( + ) : int -> int -> int = "%addint"

let base = match Provider.pair with a, b -> [ a + b ]
let entry n = match Provider.opaque (n :: base) with [ a; b ] -> a + b | _ -> 0
