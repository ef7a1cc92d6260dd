// Package wire is how shim's processes talk. A message is one line: the identity of the build that wrote it, and JSON.
// Only the same build reads it, so messages may change freely. Start with Encode.
package wire

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash/fnv"
	"io"
	"reflect"
	"sync"
	"unicode/utf8"
	"unsafe"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Build identifies the running program's build, in 16 hex digits.
//
// It hashes the first page of the program as the kernel has mapped it, from the program headers on. The linker puts its
// build ID there. That needs no /proc, and still holds when an upgrade has replaced the file.
var Build = sync.OnceValue(func() string {
	const programHeaders, pageSize = 3, 4096 // the first is AT_PHDR
	hash := fnv.New64a()
	start := proc.Auxiliary(programHeaders)
	_, _ = hash.Write(unsafe.Slice(start, pageSize-uintptr(unsafe.Pointer(start))%pageSize))
	return hex.EncodeToString(hash.Sum(nil))
})

// ErrOtherBuild is the error of a message that this build did not write.
var ErrOtherBuild = errors.New("it comes from another build of shim")

// Encode returns a struct as one line, without a line break.
func Encode[T any](value T) []byte { return append([]byte(Build()+" "), Marshal(value)...) }

// Decode is the reverse of Encode.
func Decode[T any](text []byte) (value T, err error) {
	text, isOurs := bytes.CutPrefix(text, []byte(Build()+" "))
	if !isOurs {
		return value, ErrOtherBuild
	}
	return Unmarshal[T](text)
}

// Write writes an encoded value and a line break.
func Write[T any](w io.Writer, value T) error {
	_, err := w.Write(append(Encode(value), '\n'))
	return err
}

// Read is the reverse of Write. It returns io.EOF if the other side has closed without a message.
func Read[T any](r *bufio.Reader) (value T, err error) {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return value, err
	}
	return Decode[T](line)
}

// Marshal is Encode without the build's identity. Unlike plain JSON, it carries paths and variables that are not UTF-8.
func Marshal[T any](value T) []byte {
	convert(reflect.ValueOf(&value).Elem(), escape)
	text, _ := json.Marshal(value) // no message has a type that could fail
	return text
}

// Unmarshal is the reverse of Marshal.
func Unmarshal[T any](text []byte) (value T, err error) {
	err = json.Unmarshal(text, &value)
	convert(reflect.ValueOf(&value).Elem(), unescape)
	return value, err
}

// byteZero starts the last 256 code points, which Unicode keeps for private use.
const byteZero = 0x10FF00

// escape returns valid UTF-8, in which a private character stands for each stray byte.
func escape(text string) string {
	var escaped []byte
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError || r >= byteZero {
			r, size = byteZero+rune(text[0]), 1
		}
		escaped, text = utf8.AppendRune(escaped, r), text[size:]
	}
	return string(escaped)
}

// unescape is the reverse of escape.
func unescape(escaped string) string {
	var text []byte
	for _, r := range escaped {
		if r >= byteZero {
			text = append(text, byte(r-byteZero))
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
	return string(text)
}

// convert changes every string in v. It copies what v shares with other values.
func convert(v reflect.Value, change func(string) string) {
	switch kind := v.Kind(); {
	case !v.CanSet() || v.IsZero():
	case kind == reflect.String:
		v.SetString(change(v.String()))
	case kind == reflect.Pointer:
		copied := reflect.New(v.Type().Elem())
		copied.Elem().Set(v.Elem())
		v.Set(copied)
		convert(copied.Elem(), change)
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(v.Slice3(0, 0, 0), v))
		for i := range v.Len() {
			convert(v.Index(i), change)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			convert(v.Field(i), change)
		}
	}
}
