(* Refers to the standard library's data, on paths that a small argument does not take. *)
let[@inline never] apply f x = f x
let[@inline never] twice f x = f x x
let[@inline never] adder a = let pair = (a, a) in apply (fun f -> f) (fun b -> fst pair + b)

let raises n = if n > 100 then raise Not_found else twice adder n

module Inner = struct
  let triple n = n + twice adder n
end
