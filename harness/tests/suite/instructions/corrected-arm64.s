yield
wfe
wfi
ldsmax w0, w1, [x2]
ldsminb w0, w0, [x2]
ldsmaxalh w0, w1, [sp]
ldsmin x0, x1, [x2]
ldumax w0, w1, [x2]
lduminb w0, w1, [x2]
stsmin w3, [x2]
