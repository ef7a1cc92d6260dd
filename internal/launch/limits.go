package launch

import "time"

// handshakeTimeout ends shortly before hosts give up, at 60 s. It leads only to a warning, as some hosts wait longer.
const handshakeTimeout = 55 * time.Second

const (
	// exitTimeout is how long an exit may take once its first sign has shown.
	exitTimeout = time.Second
	// A signal sent to the process group may kill the plugin a moment before
	// this process hears of it.
	signalSkew = 50 * time.Millisecond
)

const (
	// grace is the time between TERM and KILL. go-plugin allows the same.
	grace = 2 * time.Second
	// cancelTime lets a provider notice that its host is gone, and end the programs
	// that it is running. TERM would kill it before it had.
	cancelTime = time.Second
)

// busyTimeout is how long to wait for an init that is writing the plugin's file.
const busyTimeout = 2 * time.Second

const (
	pumpSize = 64 << 10 // what a pipe holds
	// batchTime is how long log lines collect before they are passed on, so that
	// the wrapper does not wake for each. Filling the pipe in that time takes
	// 16 MB/s, and a pump that finds it half full does not wait.
	batchTime = 4 * time.Millisecond
)
