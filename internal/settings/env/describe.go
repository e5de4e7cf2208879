package env

import (
	"slices"
	"strings"
)

// Describe lists the entries of environ that have our prefix. People paste such a list,
// so it hides the token.
func Describe(environ []string) string {
	var set []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case !strings.HasPrefix(name, prefix), value == "", Variable(name) == ExitReport:
		case Variable(name) == StoreToken:
			set = append(set, StoreToken.Entry("(hidden)"))
		default:
			set = append(set, entry)
		}
	}
	slices.Sort(set)
	return strings.Join(set, " ")
}
