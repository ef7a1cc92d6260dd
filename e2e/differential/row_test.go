// Package differential checks that a policy never changes a result in silence. Each file of rows passes a table of
// ordinary programs and situations to judge. Start with row.
package differential

import (
	"testing"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// row is one program or situation. It has a script, or a config for Terraform.
//
// A row runs in a network that has only loopback, and with an /etc of its own that root may change: see
// harness.InOwnNetwork. Each run of it starts from the same files, at the same paths. In env, want and the fields that
// hold a rule's lines, $ROOT stands for the directory that holds "work", "home" and TMPDIR.
type row struct {
	needs    string // programs, separated by spaces
	rootOnly bool   // it is not run as another user

	// What is there at the start. These are applied in this order.
	dir     string            // the working directory, if that is below "work"
	env     []string          // KEY=VALUE entries
	files   map[string]string // executable, by their paths from the working directory
	setup   string            // a script that the user runs
	servers func(t *testing.T)
	// Before each run:
	etc    map[string]string // files below /etc
	asRoot string            // a script that root runs
	before func(b *harness.Box, s step)

	// script is run by the fake plugin, under the fake host. What it prints is the result. It may call `try`, which
	// is in e2e/fixtures/fake.
	script   string
	isPlugin bool   // the script is itself the plugin's file
	provider string // the plugin is installed as this provider, such as "hashicorp/aws"

	// config is run by Terraform. Its outputs are the result, as lines of NAME=JSON.
	config    string
	providers string   // the names that harness.Provider knows, separated by spaces
	commands  []string // Terraform's arguments for each; the default is one apply

	// meanwhile is a script that root runs from outside, each time that the plugin runs pause.
	meanwhile string
	// after is a script that the user runs at the end, without shim. What it prints is added to the result.
	after string
	want  string // a regexp for the whole result of the bare run

	chosen  string // lines that each policy's rule starts with, such as the answer to a draft's "Left out"
	drafted string // a regexp for a part of the draft
	// leftOut is what no draft gives. The draft has to name it, and to stop the row until it is in ignore.
	leftOut string
	rule    string // more lines for the rule that the hints extend
	// stops is how often that rule may be stopped, with a hint, before the row works. The default is maxStops.
	stops int
}

const (
	maxStops = 8
	never    = -1 // as a row's stops
)

// pause is a shell command that waits until the row's meanwhile has run. It needs no entry in a rule.
const pause = `{ : >"$TMPDIR/` + pauseFile + `"; while [ -e "$TMPDIR/` + pauseFile + `" ]; do sleep 0.01; done; }`

const pauseFile = "paused"

// step is one of the ways in which a row is run.
type step string

// The steps, in their order.
const (
	bare       step = "bare"
	audited    step = "under --audit"
	underDraft step = "under the draft"
	underHints step = "under a rule that the hints extend"
)
