package sandbox

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

func TestWithheldAreTheVariablesThatAPluginWillMiss(t *testing.T) {
	env := []string{"PATH=1", "AWS_KEY=1", "STAGE=1", "https_proxy=1", "PWD=1", "COOKIE=1", environ.InternalPrefix + "X=1"}
	assert.Equal(t, []string{"STAGE"}, withheld(policy.Rule{Env: []string{"AWS_*"}, Set: []string{"HTTPS_PROXY=2"}}, env, "COOKIE"))
}

func TestTheVariablesThatAreDeniedAtTheStart(t *testing.T) {
	all := []string{"https_proxy=p", "NO_PROXY=n", "GODEBUG=g", "SSL_CERT_DIR=", "OTHER=o"}
	for name, c := range map[string]struct {
		policy.Rule
		env, want []string
	}{
		"with a network":        {policy.Rule{}, all, []string{"https_proxy", "NO_PROXY", "GODEBUG"}},
		"kept":                  {policy.Rule{Env: []string{"GODEBUG", "NO_PROXY"}}, all, []string{"https_proxy"}},
		"set in the other case": {policy.Rule{Set: []string{"HTTPS_PROXY=q"}}, all[:1], nil},
		"only exceptions":       {policy.Rule{}, []string{"NO_PROXY=n"}, nil},
		"offline":               {policy.Rule{Offline: true}, all, nil},
		"connecting to nothing": {policy.Rule{HasConnect: true}, all, nil},
		"behind shim's proxy":   {policy.Rule{HasConnect: true, Connect: []string{"*"}}, all, []string{"GODEBUG"}},
	} {
		c.Denials = policy.List
		w := resolveUnder(c.Rule, c.env...).Supervised
		var denied []string
		for _, u := range w.AtStart {
			if d, _ := w.Judge(u); d != nil {
				denied = append(denied, d.What)
			}
		}
		assert.Equal(t, c.want, denied, name)
	}
}
