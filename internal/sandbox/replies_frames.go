package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"golang.org/x/net/http2/hpack"
)

// This file has the little of HTTP/2 (RFC 9113) that is needed. Package http2 would link net/http.

// The kinds of frame, and their flags.
const (
	dataFrame, headersFrame, resetFrame, windowFrame, continuationFrame = 0, 1, 3, 8, 9

	endStream, endHeaders, padded, hasPriority = 0x01, 0x04, 0x08, 0x20
)

const (
	prefaceSize, headerSize, prioritySize = 24, 9, 5

	headerTableSize = 4096 // HTTP/2's default, which gRPC's encoders never exceed
	bufferSize      = 32 << 10
	// maxFrames bounds what is held of one frame and its continuations. HTTP/2 allows 16 MiB for one frame.
	maxFrames = 32 << 20
)

var errMalformed = errors.New("malformed HTTP/2")

// frame is a frame with its continuations, between which no other frame may come. It is valid until the next is read.
type frame struct {
	kind, flags byte
	stream      uint32
	raw         []byte // as it was sent
	content     []byte // of DATA or HEADERS, without padding and priority
}

type frameReader struct {
	from io.Reader
	raw  []byte
}

func (r *frameReader) next() (frame, error) {
	r.raw = r.raw[:0]
	f, err := r.readOne()
	isComplete := f.kind != headersFrame || f.flags&endHeaders != 0
	for err == nil && !isComplete {
		f.content = slices.Clip(f.content) // or it would grow over what follows it in raw
		var more frame
		more, err = r.readOne()
		if err == nil && (more.kind != continuationFrame || more.stream != f.stream) {
			err = errMalformed
		}
		f.content, isComplete = append(f.content, more.content...), more.flags&endHeaders != 0
	}
	f.raw = r.raw
	return f, err
}

func (r *frameReader) readOne() (f frame, err error) {
	header, err := r.read(headerSize)
	if err != nil {
		return f, err
	}
	f = frame{kind: header[3], flags: header[4], stream: binary.BigEndian.Uint32(header[5:]) &^ (1 << 31)}
	f.content, err = r.read(int(binary.BigEndian.Uint32(header) >> 8))
	if err != nil || f.kind != dataFrame && f.kind != headersFrame {
		return f, err
	}
	start, end := 0, len(f.content)
	if f.flags&padded != 0 && end > 0 {
		start, end = 1, end-int(f.content[0])
	}
	if f.kind == headersFrame && f.flags&hasPriority != 0 {
		start += prioritySize
	}
	if start > end {
		return f, errMalformed
	}
	f.content = f.content[start:end]
	return f, nil
}

// read adds size bytes to raw, and returns them.
func (r *frameReader) read(size int) ([]byte, error) {
	start := len(r.raw)
	if start+size > maxFrames {
		return nil, errMalformed
	}
	r.raw = slices.Grow(r.raw, size)[:start+size]
	_, err := io.ReadFull(r.from, r.raw[start:])
	return r.raw[start:], err
}

func encodeFrame(kind, flags byte, stream uint32, content []byte) []byte {
	encoded := binary.BigEndian.AppendUint32(nil, uint32(len(content))<<8|uint32(kind))
	return append(binary.BigEndian.AppendUint32(append(encoded, flags), stream), content...)
}

// failure ends a call with gRPC's status ABORTED, which no host tries again. The fields are marked as sensitive, so
// that they stay out of the table that the host shares with the provider.
func failure(stream uint32, text string) []byte {
	var fields bytes.Buffer
	encoder := hpack.NewEncoder(&fields)
	_ = encoder.WriteField(hpack.HeaderField{Name: "grpc-status", Value: "10", Sensitive: true})
	_ = encoder.WriteField(hpack.HeaderField{Name: "grpc-message", Value: text, Sensitive: true})
	return encodeFrame(headersFrame, endHeaders|endStream, stream, fields.Bytes())
}

// cancellation tells the sender of a reply that the rest of it is not wanted.
func cancellation(stream uint32) []byte {
	const cancel = 8
	return encodeFrame(resetFrame, 0, stream, binary.BigEndian.AppendUint32(nil, cancel))
}

// credit gives the sender of a DATA frame back the room that it took in the connection's window.
func credit(data frame) []byte {
	size := len(data.raw) - headerSize
	if size == 0 {
		return nil // an update of 0 is an error
	}
	return encodeFrame(windowFrame, 0, 0, binary.BigEndian.AppendUint32(nil, uint32(size)))
}
