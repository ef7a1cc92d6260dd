// Package network holds, in the folders below it, what enforces a rule's connect. Start with gate, which answers a
// plugin's socket calls. names decides which DNS questions leave, proxy checks requests to the user's own proxy, and
// destination is a rule's entries.
//
// docs/isolation.md says which lookups need no entry of their own, and its table of limits has all that differs from
// running bare.
package network
