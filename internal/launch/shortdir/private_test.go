package shortdir

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Saved plans hold these names. This test must never need to change.
func TestTheShortNameIsAStoredFormat(t *testing.T) {
	for length, want := range map[int]string{
		60: "jthj5ol2trlc5bc", 67: "jthj5ol2trlc5bc", 68: "jthj5ol2trlc5b", 70: "jthj5ol2trlc", 74: "jthj5ol2",
		81: "jthj5ol2", 82: "",
	} {
		assert.Equal(t, want, shortName(privateName("hashicorp/aws"), strings.Repeat("/", length)), length)
	}
}

func TestWhereNoAliasCanBeMadeThePrivateDirectoryLiesInTmpdir(t *testing.T) {
	usePlaces(t)
	top := scratch(t)
	base := mkdir(t, top+"/"+strings.Repeat("x", 69-len(top)))
	p, err := Make(Request{TmpDir: base, Isolated: true}, "hashicorp/aws")
	require.NoError(t, err)
	require.Equal(t, base+"/jthj5ol2trlc", p.Path)

	require.NoError(t, os.Remove(p.Path))
	require.True(t, p.Restore())
	bind(t, p.Path+"/packer-plugin4294967295")
	p.Release()
	require.Empty(t, list(t, base))

	require.NoError(t, os.Symlink(top, p.Path))
	_, err = Make(Request{TmpDir: base, Isolated: true}, "hashicorp/aws")
	require.Error(t, err, "a link has taken its name")
}
