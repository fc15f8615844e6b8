(* Lexes and parses. It starts as Unix does, by turning a text into an address. *)
external address : string -> string = "unix_inet_addr_of_string"

let loopback = address "127.0.0.1"

let value text =
  match Grammar.whole Scanner.token (Lexing.of_text text) with
  | result -> !result
  | exception Parsing.Parse_error -> 1000

let entry n = (n * value "1 + 2 * (3 + 4)  * 5") + value "1 + + 2" + Char.code loopback.[0]
