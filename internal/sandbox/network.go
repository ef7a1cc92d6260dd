package sandbox

import (
	"slices"
	"strings"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/network"
	"github.com/plugin-shim/plugin-shim/internal/sandbox/policy"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
)

// This file decides which proxy variables a plugin gets.

// hasNetwork reports whether the plugin may reach any address.
func hasNetwork(w *denial.Supervised) bool {
	return !w.Offline && !slices.ContainsFunc(w.Lists(), func(list policy.Destinations) bool { return len(list) == 0 })
}

// arrangeProxy decides on a supervised plugin's proxy variables.
// It returns those that the plugin would miss, unless its rules give them.
func (s *Sandbox) arrangeProxy() (missed denial.Use) {
	w := s.Supervised
	settings := environ.Keep(s.unfiltered, func(key string) bool {
		return policy.IsProxyVariable(key) && !withheldOnPurpose(w, key)
	})
	if s.Offline {
		return missed
	} else if len(w.Lists()) > 0 {
		return s.passProxyOn(settings)
	}
	if w.Auditor != "" {
		w.ProxyEnv = withoutPasswords(environ.Keep(s.Spec.Env, policy.IsProxyVariable))
	}
	for _, entry := range settings {
		if key, value, _ := strings.Cut(entry, "="); value != "" && namesProxy(s.unfiltered) {
			missed.Names = append(missed.Names, key)
		}
	}
	return missed
}

// withoutPasswords is for a gate that only watches. An audit changes nothing, so that has no password to add.
func withoutPasswords(settings []string) []string {
	for i, entry := range settings {
		key, value, _ := strings.Cut(entry, "=")
		if shown, canHide := network.WithoutPassword(value); canHide {
			settings[i] = key + "=" + shown
		}
	}
	return settings
}

// namesProxy reports whether env has a proxy, and not only exceptions from one.
func namesProxy(env []string) bool {
	return slices.ContainsFunc(env, func(entry string) bool {
		key, value, _ := strings.Cut(entry, "=")
		return policy.IsProxyVariable(key) && !strings.EqualFold(key, "NO_PROXY") && value != ""
	})
}

// passProxyOn gives the plugin the user's proxy variables without their passwords, and the gate those with them.
func (s *Sandbox) passProxyOn(settings []string) (missed denial.Use) {
	w := s.Supervised
	for _, rule := range slices.Backward(s.Rules) {
		for _, set := range environ.Keep(rule.Set, policy.IsProxyVariable) { // it replaces both letter cases
			isOther := func(key string) bool { return !strings.EqualFold(key, environ.Key(set)) }
			settings = append(environ.Keep(settings, isOther), set)
		}
	}
	kept := s.Spec.Env
	s.Spec.Env = environ.Keep(s.Spec.Env, func(key string) bool { return !policy.IsProxyVariable(key) })
	for _, entry := range settings {
		key, value, _ := strings.Cut(entry, "=")
		shown, canHide := network.WithoutPassword(value)
		switch {
		case strings.EqualFold(key, "NO_PROXY"):
			s.Spec.Env = append(s.Spec.Env, entry)
		case canHide:
			s.Spec.Env = append(s.Spec.Env, key+"="+shown)
		case slices.Contains(kept, entry):
			s.Spec.Env = append(s.Spec.Env, entry)
		case !hasNetwork(w):
			continue
		default:
			missed.Names = append(missed.Names, key)
			missed.Note = key + " holds a password, which shim can hide only for an http:// proxy"
			continue
		}
		w.ProxyEnv = append(w.ProxyEnv, entry)
	}
	return missed
}
