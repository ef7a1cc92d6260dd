package options

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

// MaxPolicySize is the limit on a policy's text.
const MaxPolicySize = 1 << 20

// PolicyText is a policy file as it was read. The names in JSON are those of a Go host's channel.
type PolicyText struct {
	File string `json:"file"`
	Text string `json:"text"`
}

// policyTexts has the policies that this process has read, by their absolute paths.
var policyTexts sync.Map

// ReadPolicy reads a policy file once in the life of a process, so that no plugin can loosen it for the next.
// Of a file that is too large, it reads just enough to show that.
func ReadPolicy(file string) (PolicyText, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return PolicyText{}, err
	}
	if known, ok := policyTexts.Load(file); ok {
		return known.(PolicyText), nil
	}
	var text []byte
	opened, err := os.Open(file)
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(opened, MaxPolicySize+1))
		_ = opened.Close()
	}
	if err != nil {
		return PolicyText{}, fmt.Errorf("%s can't be read: %w", file, errors.Unwrap(err))
	}
	first, _ := policyTexts.LoadOrStore(file, PolicyText{File: file, Text: string(text)})
	return first.(PolicyText), nil
}
