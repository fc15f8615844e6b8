(* Functions of type int -> int that use the real standard library. Their results fit 31 bits. *)

module Names = Map.Make (String)
module Ints = Set.Make (Int)

let mix acc x = ((acc * 31) + x) mod 100_003
let digest text = String.fold_left (fun acc c -> mix acc (Char.code c)) 0 text
let scattered n = List.init (3 * n) (fun i -> i * 37 mod 23)

let lists n =
  let pairs = List.mapi (fun i x -> (x, i)) (scattered n) |> List.sort compare in
  let small, large = List.partition (fun (x, _) -> x < 10) pairs in
  let found = try List.assoc 14 pairs with Not_found -> 99 in
  List.concat_map (fun (x, i) -> [ x; i ]) (List.rev_append small large) |> List.fold_left mix found

let maps n =
  let count name = Names.update name (fun seen -> Some (1 + Option.value seen ~default:0)) in
  let counts = List.fold_right (fun x -> count ("k" ^ string_of_int x)) (scattered n) Names.empty in
  let odd = Ints.filter (fun x -> x land 1 = 1) (Ints.of_list (scattered n)) in
  Names.fold (fun name k acc -> mix acc (k + digest name)) (Names.remove "k0" counts) (Ints.fold ( + ) odd 0)

type term = Num of int | Var of string | Add of term * term | Let of binding | Fun of string * term | App of term * term
and binding = { name : string; bound : term; body : term }

type value = Int of int | Closure of (value -> value)

exception Unbound of string

let rec eval env = function
  | Num k -> Int k
  | Var name -> ( try Names.find name env with Not_found -> raise (Unbound name))
  | Add (a, b) -> ( match (eval env a, eval env b) with Int a, Int b -> Int (a + b) | _ -> failwith "add")
  | Let { name; bound; body } -> eval (Names.add name (eval env bound) env) body
  | Fun (name, body) -> Closure (fun v -> eval (Names.add name v env) body)
  | App (f, a) -> ( match eval env f with Closure f -> f (eval env a) | Int _ -> invalid_arg "apply")

let interpreter n =
  let rec nest k = if k = 0 then Num n else App (Var "double", Add (Num k, nest (k - 1))) in
  let double body = Let { name = "double"; bound = Fun ("x", Add (Var "x", Var "x")); body } in
  let run term =
    match eval Names.empty term with
    | Int k -> k
    | Closure _ -> 0
    | exception (Unbound text | Failure text | Invalid_argument text) -> digest text
  in
  List.map run [ double (nest n); Var "y"; double (Add (Var "double", Num 1)); App (Num 1, Num 2) ]
  |> List.fold_left mix 0

let tables n =
  let table = Hashtbl.create 2 in
  List.iteri (fun i x -> Hashtbl.add table (x, string_of_int i) (float_of_int i)) (scattered (2 * n));
  let cells = Array.of_seq (Hashtbl.to_seq_keys table) in
  let order = Array.fold_left (fun acc (x, _) -> mix acc x) 0 cells in
  Array.stable_sort compare cells;
  Array.concat [ cells; Array.sub cells 0 n ] |> Array.fold_left (fun acc (_, s) -> mix acc (int_of_string s)) order

let texts n =
  let buffer = Buffer.create 1 in
  for i = 0 to n do
    Printf.bprintf buffer "%-4d|%03x|%+d|%s|%8.3f|%g|%e|%Ld|%S " i (i * 99) i (String.make i 'a')
      (float_of_int i /. 7.) (10. ** float_of_int (i - 5)) (float_of_int i) (Int64.of_int (-i)) "q\n"
  done;
  print_endline (string_of_float (float_of_string "2.5"));
  String.split_on_char '|' (Buffer.contents buffer) |> List.rev_map String.uppercase_ascii |> String.concat "," |> digest

class counter start = object (self)
  val mutable seen = [ start ]
  method add x = seen <- x :: seen
  method add_both x y = self#add x; self#add y
  method total = List.fold_left mix 0 seen
end

let objects n =
  let counter = new counter n in
  let delayed = List.map (fun x -> lazy (counter#add_both x n; [ x ])) (scattered n) in
  let forced = List.concat_map Lazy.force (delayed @ delayed) in
  Gc.minor ();
  List.fold_left mix counter#total forced

let numbers n =
  Random.init n;
  let step x i = Int64.(logxor (mul x 6364136223846793005L) (shift_right_logical (sub x (of_int i)) 3)) in
  let bytes = Bytes.make 12 'a' in
  Bytes.set_int64_be bytes 1 (List.fold_left step 1L (scattered n));
  let long = Int64.(div (neg (Bytes.get_int64_le bytes 2)) 7L) in
  let fraction, power = frexp (float_of_int n *. 10.) and rest, whole = modf 3.25 in
  digest (Printf.sprintf "%Ld %ld %g %d %g %g" long (Int64.to_int32 long) fraction power rest whole)
  + Random.int 1000

let recursive n =
  let rec cycle = n :: (n + 1) :: cycle
  and first k = if k = 0 then List.hd cycle else second (k - 1)
  and second k = first k + List.nth cycle 3 in
  first n + digest (Format.asprintf "@[<v 2>%d@ %s@]" n (Printexc.to_string (Unbound "x")))

let entry n =
  [ lists; maps; interpreter; tables; texts; objects; numbers; recursive ]
  |> List.fold_left (fun acc f -> mix acc (f n)) 0
