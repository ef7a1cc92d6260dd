package launch

import "time"

// handshakeTimeout ends shortly before hosts give up, at 60 s. It leads only to a warning, as some hosts wait longer.
const handshakeTimeout = 55 * time.Second
