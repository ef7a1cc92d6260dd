package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
)

// shortWait is long enough for a healthy plugin on a busy machine.
const shortWait = 5 * time.Second

// impatientShim builds a shim in which the constant of that name is shortWait, so that a test need not wait out the
// real one, which it also returns. Go's -overlay does that, and the product needs no setting for it.
func impatientShim(b *harness.Box, constant string) (shim string, realWait time.Duration) {
	definition := regexp.MustCompile(`\b` + constant + ` += (\d+) \* time\.Second`)
	replaced := map[string]string{}
	require.NoError(b.T, filepath.WalkDir(harness.Root()+"/internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		source := readFile(b.T, path)
		if found := definition.FindStringSubmatch(source); found != nil {
			shortened := fmt.Sprintf("%s = %.0f * time.Second", constant, shortWait.Seconds())
			replaced[path] = b.Write(b.Root+"/overlay.go", strings.Replace(source, found[0], shortened, 1))
			seconds, _ := strconv.Atoi(found[1])
			realWait = time.Duration(seconds) * time.Second
		}
		return nil
	}))
	require.Len(b.T, replaced, 1, "one file should define %s", constant)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
	require.NoError(b.T, err)
	file := b.Write(b.Root+"/overlay.json", string(overlay))
	return harness.Build(b.T, constant+"/shim", "cmd/shim", "-overlay", file), realWait
}

// awaitHint returns what a host has printed to stderr, once that has a hint.
func awaitHint(t *testing.T, host *harness.Process) string {
	hint := regexp.MustCompile(`shim: hint: .*\n`)
	harness.Eventually(t, "shim gives a hint", func() bool { return hint.MatchString(host.Errors.String()) })
	return host.Errors.String()
}
