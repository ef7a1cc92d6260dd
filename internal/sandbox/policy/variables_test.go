package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADollarInIgnoreMeansTheName(t *testing.T) {
	t.Setenv("VERSION", "/value")
	p, err := Parse("p.toml", []byte(`version = 1
[[plugin]]
match = "*"
ignore = ["$VERSION", " ${VERSION} ", "$AWS_*", "$VERSION/", "$VERSION/cache"]
withhold = ["$VERSION"]`))
	require.NoError(t, err)
	assert.Equal(t, []string{"VERSION", "VERSION", "AWS_*", "/value", "/value/cache"}, p.Rules[0].Ignore)
	assert.Equal(t, []string{"VERSION"}, p.Rules[0].Withhold)
}

func TestWhatCantBeWithheld(t *testing.T) {
	for text, want := range map[string]string{
		"withhold = ['tmpdir']": "p.toml:2: withhold: TMPDIR is set by shim",
		"env = 'A'":             "p.toml:2: env: must be a list",
		"[[plugin]]\nmatch = '*'\nwithhold = ['A B']":                `p.toml:4: withhold: "A B" is not a variable's name`,
		"[[plugin]]\nmatch = '*'\nwithhold = ['A']\nconfine = false": "p.toml:5: confine = false keeps every variable",
	} {
		_, err := Parse("p.toml", []byte("version = 1\n"+text))
		assert.ErrorContains(t, err, want)
	}
	const unconfined = "[[plugin]]\nmatch = '*'\nconfine = false"
	_, err := Parse("p.toml", []byte("version = 1\nenv = ['A']\nwithhold = ['B']\n"+unconfined))
	assert.NoError(t, err, "the top of the file is for the rules that confine")
}
