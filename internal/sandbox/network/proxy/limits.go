package proxy

const (
	// maxHead is the size of the longest head of a request or a response. Squid's limit is the same.
	maxHead = 64 << 10
	// bufferSize is what each direction of a connection holds.
	bufferSize = 32 << 10
	// maxPipelined is how many requests may await their responses. Later ones wait their turn.
	maxPipelined = 64
)
