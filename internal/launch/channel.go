package launch

import (
	"bufio"
	"errors"
	"io"

	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/wire"
)

// This file is what a Go host and `shim wrap --channel=FD` tell each other, as lines of JSON. The two may be of
// different builds, so docs/go-hosts.md documents these messages, and fields may only be added.

// ChannelFlag, with a descriptor's number after it, has to be the first flag of wrap.
const ChannelFlag = "--channel="

// EnclosingVariable names the shim binary of a run that has isolation, an audit or a wrapper. A Go host that finds it
// starts its plugins through that binary.
const EnclosingVariable = "SHIM_ENCLOSING"

// ChannelRequest is the host's first line.
type ChannelRequest struct {
	Argv0 string `json:"argv0,omitempty"`
	Dir   string `json:"dir,omitempty"`
	// Env is the plugin's environment. If it is nil, the plugin gets wrap's.
	Env        []string             `json:"env"`
	ExtraFiles int                  `json:"extra_files,omitempty"` // how many descriptors, from 3 on, are the plugin's
	Wrapper    []string             `json:"wrapper,omitempty"`
	Policies   []options.PolicyText `json:"policies,omitempty"`
	// HostSockets is the directory that holds the host's own sockets, which the plugin may connect to.
	HostSockets string `json:"host_sockets,omitempty"`
}

// Order is a later line of the host's. It calls the method of launcher.Plugin that has its name.
type Order struct {
	Signal   int  `json:"signal,omitempty"`
	Stop     bool `json:"stop,omitempty"`
	HostGone bool `json:"host_gone,omitempty"`
}

// Event is a line of wrap's. One field is set.
type Event struct {
	Pid     int          `json:"pid,omitempty"` // the plugin has started
	Denial  *DenialEvent `json:"denial,omitempty"`
	Notice  *Problem     `json:"notice,omitempty"` // what the user should see, though the host won't show it
	Warning *Problem     `json:"warning,omitempty"`
	Failure *Problem     `json:"failure,omitempty"` // why the plugin did not start or serve
}

// DenialEvent is something that a policy kept from the plugin, Count more times.
type DenialEvent struct {
	Kind  string `json:"kind"`
	What  string `json:"what"`
	Count int    `json:"count"`
	Line  string `json:"line"`
}

// Problem is an error.
type Problem struct {
	Kinds  []string `json:"kinds,omitempty"`
	Cause  string   `json:"cause"`
	Remedy string   `json:"remedy,omitempty"`
	Status int      `json:"status"`
}

func kinds() map[string]error {
	return map[string]error{
		"not_found": finding.ErrNotFound, "cant_execute": finding.ErrCantExecute, "no_temp_dir": finding.ErrNoTempDir,
		"no_handshake": finding.ErrNoHandshake, "not_allowed": finding.ErrNotAllowed, "denied": finding.ErrDenied,
		"not_isolated": finding.ErrNotIsolated,
	}
}

// ProblemOf is the reverse of Err.
func ProblemOf(err error) *Problem {
	p := &Problem{}
	p.Cause, p.Remedy, p.Status = finding.Split(err)
	for name, kind := range kinds() {
		if errors.Is(err, kind) {
			p.Kinds = append(p.Kinds, name)
		}
	}
	return p
}

// Err returns an error that matches the problem's kinds. It leaves out those that this build does not know.
func (p *Problem) Err() error {
	found := &finding.Finding{Cause: p.Cause, Remedy: p.Remedy, Status: p.Status}
	for _, name := range p.Kinds {
		found.Kind = errors.Join(found.Kind, kinds()[name])
	}
	return found
}

// WriteChannel sends one line. A side that has left is no reason for the other to fail.
func WriteChannel[T ChannelRequest | Order | Event](w io.Writer, message T) {
	_, _ = w.Write(append(wire.Marshal(message), '\n'))
}

// ReadChannel receives one line.
func ReadChannel[T ChannelRequest | Order | Event](r *bufio.Reader) (message T, err error) {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return message, err
	}
	return wire.Unmarshal[T](line)
}
