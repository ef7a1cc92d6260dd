// Package wire is the JSON in which shim's processes talk. Unlike plain JSON, it
// carries paths and variables that are not UTF-8.
package wire

import (
	"encoding/json"
	"reflect"
	"unicode/utf8"
)

// Encode returns a struct as one line, without a line break.
func Encode[T any](value T) []byte {
	convert(reflect.ValueOf(&value).Elem(), Escape)
	text, _ := json.Marshal(value) // no message has a type that could fail
	return text
}

// Decode is the reverse of Encode.
func Decode[T any](text []byte) (value T, err error) {
	err = json.Unmarshal(text, &value)
	convert(reflect.ValueOf(&value).Elem(), Unescape)
	return value, err
}

// byteZero starts the last 256 code points, which Unicode keeps for private use.
const byteZero = 0x10FF00

// Escape returns valid UTF-8, in which a private character stands for each stray byte.
func Escape(text string) string {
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

// Unescape is the reverse of Escape.
func Unescape(escaped string) string {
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
