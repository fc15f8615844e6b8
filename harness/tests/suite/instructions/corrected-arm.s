yield
wfe
wfi
