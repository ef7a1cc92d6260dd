package executable

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFile(f *testing.F) {
	for _, seed := range []string{"", "#!", "#!\t/bin/sh -e\n", "\x7fELF\x02\x01\x01", "<html>"} {
		f.Add([]byte(seed))
	}
	path := f.TempDir() + "/file"
	f.Fuzz(func(t *testing.T, content []byte) {
		require.NoError(t, os.WriteFile(path, content, 0o700))
		file := Inspect(path)
		require.NotEmpty(t, file.Format)
		require.Equal(t, strings.HasPrefix(string(content), "#!"), file.Format == Script)
	})
}
