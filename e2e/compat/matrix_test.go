package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// What the host prints for -describe.
const (
	relayedRPC  = `^netrpc unix @\S+\nok\n$`
	relayedGRPC = `^grpc unix @\S+\nok\n$`
)

// feature is one run of the pair. Several may share a letter of the doc's table.
type feature struct {
	letter       string
	host, plugin version // the first that have it
	flags        string
	want         string
	worksBare    bool // the plugin binds nothing in the host's TMPDIR
}

var features = []feature{
	{letter: "R", flags: "-netrpc -broker -stdio", want: relayedRPC},
	{letter: "T", flags: "-tcp -broker", want: `^netrpc tcp 127\.0\.0\.1:\d+\nok\n$`, worksBare: true},
	{letter: "G", host: v101, plugin: v101, flags: "-broker", want: relayedGRPC},
	{letter: "M", host: v101, plugin: v101, flags: "-mtls", want: relayedGRPC},
	{letter: "M", host: v101, plugin: v101, flags: "-mtls -netrpc -broker", want: relayedRPC},
	// A v1.0.1 plugin rejects the certificate of its host's gRPC broker, shim or no shim.
	{letter: "M", host: v101, plugin: v149, flags: "-mtls -broker", want: relayedGRPC},
	{letter: "S", host: v149, plugin: v149, flags: "-stdio", want: relayedGRPC},
	{letter: "X", host: v160, plugin: v160, flags: "-mux -mtls -broker", want: relayedGRPC},
	{
		letter: "E", host: v160, flags: "-skip-host-env -getenv=HOME", want: `^(netrpc|grpc) unix @\S+\nHOME: \nok\n$`,
		worksBare: true,
	},
	{letter: "E", host: v160, plugin: v101, flags: "-skip-host-env -broker", want: relayedGRPC, worksBare: true},
}

func sharedFeatures(host, plugin version) []feature {
	return slices.DeleteFunc(slices.Clone(features), func(f feature) bool { return host < f.host || plugin < f.plugin })
}

func TestMatrix(t *testing.T) {
	t.Parallel()
	for _, host := range versions {
		for _, plugin := range versions {
			for _, f := range sharedFeatures(host, plugin) {
				t.Run(fmt.Sprintf("host %s/plugin %s/%s", host, plugin, f.flags), func(t *testing.T) {
					t.Parallel()
					b := harness.New(t, longTmp)
					argv := slices.Concat([]string{host.host(t), "-describe"}, strings.Fields(f.flags), []string{plugin.plugin(t)})
					if !f.worksBare {
						requireStartFailure(t, b.Run(argv...))
					}
					assert.Regexp(t, f.want, b.Must(b.Shim(host.hostFlag(), argv...)...).Stdout)
					awaitCleanTmp(b)
				})
			}
		}
	}
}

// A 2017 host splits the handshake in four, so it takes later fields for part of
// the address however short that is.
func TestOldHostWithNewHandshake(t *testing.T) {
	t.Parallel()
	for _, plugin := range versions[1:] {
		t.Run(plugin.String(), func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, shortTmp)
			argv := []string{rev2017.host(t), "-describe", "-netrpc", plugin.plugin(t)}
			bare := b.Run(argv...)
			require.NotZero(t, bare.Status)
			assert.Regexp(t, `dial unix \S+/plugin\d+\|netrpc\|`, bare.Stderr)
			assert.Regexp(t, relayedRPC, b.Must(b.Shim(rev2017.hostFlag(), argv...)...).Stdout)
		})
	}
}

func TestDocShowsTheMatrix(t *testing.T) {
	t.Parallel()
	table := "| Host \\ plugin |"
	for _, plugin := range versions {
		table += fmt.Sprintf(" %s |", plugin)
	}
	table += "\n|---|" + strings.Repeat("---|", len(versions)) + "\n"
	for _, host := range versions {
		table += fmt.Sprintf("| %s |", host)
		for _, plugin := range versions {
			var letters []string
			for _, f := range sharedFeatures(host, plugin) {
				letters = append(letters, f.letter)
			}
			table += " " + strings.Join(slices.Compact(letters), " ") + " |"
		}
		table += "\n"
	}
	doc := compatibilityDoc(t)
	assert.True(t, strings.Contains(doc, "\n\n"+table+"\n"), "docs/compatibility.md should hold this table:\n%s", table)
	for _, f := range features {
		assert.True(t, strings.Contains(doc, "\n| "+f.letter+" | "), "docs/compatibility.md should explain %s", f.letter)
	}
}
