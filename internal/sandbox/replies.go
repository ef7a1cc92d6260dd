package sandbox

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"sync"

	"golang.org/x/net/http2/hpack"
)

// This file stands between Terraform and a provider, and decides which replies the host gets after a stop.
//
// A provider whose call has failed may reply with something false: that an object is gone, or has its new settings. The
// host would record that. Given an error instead, it keeps the prior state. The exception is a creation, since its
// reply is the only record of the new object. replies_tls.go has the way in.

// withheldText is the error that the host shows in the place of a reply.
const withheldText = "shim withheld the provider's reply, since its policy has denied it something"

// call is what is known of one request.
type call struct {
	method   string // as /SERVICE/METHOD
	start    []byte // the first bytes of the request
	withheld bool   // the host has been given an error for it
}

// startSize is enough for the name of a resource's type and the field after it.
const startSize = 1024

// outlivesStop reports whether the host gets the call's reply even after a stop.
func (c *call) outlivesStop() bool {
	service, method, _ := strings.Cut(strings.TrimPrefix(c.method, "/"), "/")
	switch {
	case strings.HasPrefix(service, "plugin."), strings.HasPrefix(service, "grpc."):
		return true // go-plugin's own: the provider's output, and its shutdown
	case method == "Stop", method == "StopProvider":
		return true
	}
	return method == "ApplyResourceChange" && hasNoPriorState(c.start)
}

// hasNoPriorState reads the start of a request to apply a change. After gRPC's five bytes come the first two fields
// of the message: the type's name, and the prior state in MessagePack.
func hasNoPriorState(start []byte) bool {
	const grpcHeader, typeNameTag, nullPriorState = 5, 0x0a, "\x12\x03\x0a\x01\xc0"
	if len(start) <= grpcHeader || start[0] != 0 || start[grpcHeader] != typeNameTag { // 0 says: not compressed
		return false
	}
	rest := start[grpcHeader+1:]
	nameSize, width := binary.Uvarint(rest)
	if width <= 0 || nameSize > uint64(len(rest)-width) {
		return false
	}
	return bytes.HasPrefix(rest[width+int(nameSize):], []byte(nullPriorState))
}

// connection is one HTTP/2 connection, with a goroutine for each direction.
type connection struct {
	isStopped func() bool

	mu    sync.Mutex
	calls map[uint32]*call // by stream

	toHost     *bufio.Writer // belongs to passReplies
	providerMu sync.Mutex    // both directions write to the provider
	toProvider *bufio.Writer
}

// carry passes frames both ways. It returns when either side has ended, and the caller then closes both.
func carry(host, provider io.ReadWriter, isStopped func() bool) {
	c := &connection{
		isStopped: isStopped, calls: map[uint32]*call{},
		toHost: bufio.NewWriterSize(host, bufferSize), toProvider: bufio.NewWriterSize(provider, bufferSize),
	}
	ended := make(chan error, 2)
	go func() { ended <- c.passRequests(bufio.NewReaderSize(host, bufferSize)) }()
	go func() { ended <- c.passReplies(bufio.NewReaderSize(provider, bufferSize)) }()
	<-ended
}

// passRequests changes nothing. It notes what each call is, before the provider can answer it.
func (c *connection) passRequests(host *bufio.Reader) error {
	preface := make([]byte, prefaceSize)
	if _, err := io.ReadFull(host, preface); err != nil {
		return err
	}
	c.tellProvider(preface, true)
	headers := hpack.NewDecoder(headerTableSize, nil)
	for frames := (frameReader{from: host}); ; {
		f, err := frames.next()
		if err != nil {
			return err
		}
		if err := c.noteRequest(f, headers); err != nil {
			return err
		}
		c.tellProvider(f.raw, host.Buffered() == 0)
	}
}

func (c *connection) noteRequest(f frame, headers *hpack.Decoder) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch known := c.calls[f.stream]; {
	case f.kind == headersFrame:
		fields, err := headers.DecodeFull(f.content)
		for _, field := range fields {
			if field.Name == ":path" {
				c.calls[f.stream] = &call{method: field.Value}
			}
		}
		return err
	case f.kind == dataFrame && known != nil:
		known.start = append(known.start, f.content[:min(len(f.content), startSize-len(known.start))]...)
	case f.kind == resetFrame && known != nil && !known.withheld:
		delete(c.calls, f.stream)
	}
	return nil
}

func (c *connection) tellProvider(data []byte, flush bool) {
	c.providerMu.Lock()
	defer c.providerMu.Unlock()
	_, _ = c.toProvider.Write(data) // if the provider is gone, its last replies still have to be read
	if flush {
		_ = c.toProvider.Flush()
	}
}

// passReplies passes on all frames but the DATA of a withheld reply. Even its HEADERS have to pass, as they change the
// table with which the host decodes later ones.
func (c *connection) passReplies(provider *bufio.Reader) error {
	defer func() { _ = c.toHost.Flush() }()
	for frames := (frameReader{from: provider}); ; {
		f, err := frames.next()
		if err != nil {
			return err
		}
		switch withhold, isFirst := c.noteReply(f); {
		case !withhold:
			_, _ = c.toHost.Write(f.raw)
		case isFirst:
			_, _ = c.toHost.Write(failure(f.stream, withheldText))
			c.tellProvider(cancellation(f.stream), false)
			fallthrough
		default:
			c.tellProvider(credit(f), true) // the host never gets these bytes, so it won't give their room back
		}
		if provider.Buffered() > 0 {
			continue
		}
		if err := c.toHost.Flush(); err != nil {
			return err
		}
	}
}

// noteReply reports whether a frame is withheld, and whether it is the first of its call to be so.
func (c *connection) noteReply(f frame) (withhold, isFirst bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.calls[f.stream]
	if f.kind == resetFrame || f.kind == headersFrame && f.flags&endStream != 0 {
		delete(c.calls, f.stream)
	}
	if f.kind != dataFrame || !c.isStopped() {
		return false, false
	}
	if known == nil { // a call that can't be read is no creation
		known = &call{}
		c.calls[f.stream] = known
	}
	wasWithheld := known.withheld
	known.withheld = wasWithheld || !known.outlivesStop()
	return known.withheld, !wasWithheld
}
