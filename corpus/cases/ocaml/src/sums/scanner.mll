{ open Grammar }

rule token = parse
  | ' '+ { token lexbuf }
  | ['0'-'9'] as digit { DIGIT (ref (Char.code digit - 48)) }
  | '+' { PLUS }
  | '*' { TIMES }
  | '(' { OPEN }
  | ')' { CLOSE }
  | eof { END }
