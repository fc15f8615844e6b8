external opaque : 'a -> 'a = "%opaque"

let pair = (opaque 40, opaque 2)
