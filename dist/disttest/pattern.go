package disttest

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// narrow returns a pattern for -test.run that selects only the named test, and of
// its subtests those that the user's pattern selects.
func narrow(pattern, name string) string {
	levels := strings.Split(name, "/")
	exact := "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
	var alternatives []string
	for _, parts := range splitPattern(pattern) {
		switch {
		case !selects(parts, levels):
		case len(parts) <= len(levels):
			return exact
		default:
			alternatives = append(alternatives, exact+"/"+strings.Join(parts[len(levels):], "/"))
		}
	}
	if alternatives == nil {
		return exact
	}
	return strings.Join(alternatives, "|")
}

func selects(parts, levels []string) bool {
	for i := range min(len(parts), len(levels)) {
		if matched, _ := regexp.MatchString(spell(parts[i]), levels[i]); !matched { // package testing has checked the syntax
			return false
		}
	}
	return true
}

// spell writes text as package testing writes a name.
func spell(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsSpace(r):
			b.WriteByte('_')
		case strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// splitPattern cuts a pattern as package testing does: into alternatives at each "|",
// and those into levels at each "/", unless it is escaped or inside brackets.
func splitPattern(pattern string) (alternatives [][]string) {
	var parts []string
	start, classes, groups := 0, 0, 0
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '[':
			classes++
		case c == ']':
			classes = max(0, classes-1)
		case classes > 0:
		case c == '(':
			groups++
		case c == ')':
			groups--
		case groups == 0 && (c == '/' || c == '|'):
			parts, start = append(parts, pattern[start:i]), i+1
			if c == '|' {
				alternatives, parts = append(alternatives, parts), nil
			}
		}
	}
	return append(alternatives, append(parts, pattern[start:]))
}
