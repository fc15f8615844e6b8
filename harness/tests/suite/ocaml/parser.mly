%token <int> NUMBER
%token PLUS TIMES OPEN CLOSE SEMICOLON EOF
%left PLUS
%left TIMES
%start lines
%type <int list> lines
%%
lines: line SEMICOLON lines { $1 :: $3 } | error SEMICOLON lines { -7 :: $3 } | EOF { [] }
line: nothing sum { $1 + $2 + Parsing.symbol_end () }
nothing: { Parsing.symbol_start () }
sum: NUMBER { $1 } | OPEN sum CLOSE { $2 } | sum PLUS sum { $1 + $3 } | sum TIMES sum { $1 * $3 }
