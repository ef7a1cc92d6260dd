package audit

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func numbered(format string, n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf(format, i))
	}
	return lines
}

func TestADraftIsShortAndNoWiderThanItSays(t *testing.T) {
	t.Setenv("HOME", "/made-up/home")
	t.Setenv("X_FILE", "/made-up/x/file")
	t.Setenv("X_PASSWORD", "made-up")
	type entries = map[string][]string
	for name, c := range map[string]struct {
		uses    []string
		want    entries
		comment string
	}{
		"a few files":       {numbered("read d/%d", 3), entries{"read": {"d/0", "d/1", "d/2"}}, ""},
		"many files":        {numbered("read d/e/%d/f", 5000), entries{"read": {"d/e"}}, ""},
		"many beside it":    {numbered("read %d", 13), entries{"read": {"."}}, `With "." it can read the configuration`},
		"many elsewhere":    {slices.Concat(numbered("read /a%d/f", 13), numbered("read ../%d", 4)), nil, ""},
		"many in HOME":      {numbered("read /made-up/home/%d", 4), entries{"read": {"~/0", "~/1", "~/2", "~/3"}}, ""},
		"many directories":  {numbered("create %d", 20), nil, ""},
		"all of HOME":       {[]string{"create /made-up/home"}, entries{}, `Left out: create = ["~"]`},
		"all of /":          {[]string{"read /"}, entries{}, `Left out: read = ["/"]`},
		"an odd name in ~":  {[]string{"read /made-up/home/$x"}, entries{}, "Left out"},
		"odd names":         {[]string{"read a/*", "read b/\xff", "read c/d ", "read ~e"}, entries{"read": {"./~e", "a", "b", "c"}}, ""},
		"beside it":         {[]string{"create .", "create out", "read in"}, entries{"write": {"."}}, `With "." it can change the configuration`},
		"in /tmp":           {[]string{"create /tmp"}, entries{"write": {"/tmp"}}, "files of other programs"},
		"an existing file":  {[]string{"write out/f", "write /opt/x/log"}, entries{"create": {"out"}, "write": {"/opt/x/log"}}, ""},
		"a variable's file": {[]string{"env X_*", "read /made-up/x/file"}, entries{"env": {"X_*"}, "read": {"$X_FILE"}}, "May be secret: X_*"},
		"a socket":          {[]string{"write d/s", "connect " + workDir + "/d/s"}, entries{"connect": {workDir + "/d/s"}}, ""},
		"an abstract one":   {[]string{"connect @x"}, entries{}, "Left out"},
		"a lookup":          {[]string{"connect *", "connect 192.0.2.1:1", "connect 127.0.0.1:1"}, entries{"connect": {"*", "127.0.0.1:1"}}, "without the proxy"},
		"too much":          {[]string{"cut"}, entries{}, "may lack"},
	} {
		t.Run(name, func(t *testing.T) {
			n := summarise(used(c.uses...)[1:])
			if c.want == nil {
				require.Len(t, slices.Concat(n.entries["read"], n.entries["create"]), len(c.uses), "nothing is widened")
			} else {
				require.Equal(t, c.want, n.entries)
			}
			require.Contains(t, strings.Join(n.comments, "\n"), c.comment)
			require.Equal(t, c.comment == "", len(n.comments) == 0, n.comments)
		})
	}
}

func TestWritesAreNotWidenedToAModule(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/module", 0o700))
	require.NoError(t, os.WriteFile(dir+"/module/main.tf", nil, 0o600))
	uses := used(numbered("create module/%d", 4)...)[1:]
	for i := range uses {
		uses[i].Dir = dir
	}
	require.Equal(t, numbered("module/%d", 4), summarise(uses).entries["create"])
}
