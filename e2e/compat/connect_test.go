package compat

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

func TestBrokersWorkUnderAnEmptyConnect(t *testing.T) {
	t.Parallel()
	if harness.InOwnNetwork(t) {
		return
	}
	const policy = "version = 1\n[[plugin]]\nmatch = \"*\"\nconnect = []\n"
	for _, flags := range [][]string{nil, {"--tmpfs"}, {"--offline", "*"}} {
		b := harness.NewAs(t, harness.Unprivileged(), longTmp)
		j := lint(b, tflint)
		flags = append(flags, "--policy", b.Write(b.Root+"/policy.toml", policy))
		j.check(b.Run(b.Shim(flags, j.argv...)...))
	}
	b := harness.NewAs(t, harness.Unprivileged(), longTmp)
	packerKeys := fmt.Sprintf("env = [\"CHECKPOINT_DISABLE\"]\nwrite = [%q, %q]", b.Dir, b.Tmp)
	j, file := handOver(b, packer), b.Write(b.Root+"/policy.toml", policy+packerKeys)
	r := b.Run(b.Shim([]string{"--shared-tmp", "--policy", file}, j.argv...)...)
	j.check(r)
	assert.NotContains(t, r.Stderr, "connecting to")
}
