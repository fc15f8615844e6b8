(* Lexes and parses, in a program that links Unix. *)

(* Three bytes at a time, so that tokens span refills. *)
let trickle text =
  let next = ref 0 in
  Lexing.from_function (fun buffer _ ->
      let size = min 3 (String.length text - !next) in
      Bytes.blit_string text !next buffer 0 size;
      next := !next + size;
      size)

let total text =
  match Parser.lines Lexer.token (trickle text) with
  | lines -> List.fold_left (fun sum line -> (sum * 31 + line) land 0xffffff) 0 lines
  | exception Parsing.Parse_error -> 1000
  | exception Failure _ -> 2000

let entry n =
  if n < 0 then ignore (Unix.getpid ());
  let deep = String.make (20 * n) '(' ^ "4" ^ String.make (20 * n) ')' in
  total ("1 + 23 * <4::56!!> + <7:8>; 5 + + 6 7; " ^ deep ^ " * 3;") + total "1 + ; ( (" + total "1 ? 2;"

let loopback = Sys.opaque_identity Unix.inet_addr_loopback
