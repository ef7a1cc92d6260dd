// Package sys holds, in the folders below it, the small tools that every part of shim uses. None knows of policies or
// hosts. Start with finding, which is the error that people see, and wire, which is how shim's processes talk.
package sys
