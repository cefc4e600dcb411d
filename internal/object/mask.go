package object

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Masked stands in for a secret value.
const Masked = "***"

// shortSecret is the length under which a value is masked only where it stands
// alone; masking every "1" or "a" would leave no message.
const shortSecret = 4

// SecretValues lists a Secret's values, decoded. Other kinds have none.
func SecretValues(fields Fields) []string {
	if !IDOf(fields).IsSecret() {
		return nil
	}
	var values []string
	// An unquoted number is not a valid value, but it is still a secret.
	for _, value := range Map(fields, "stringData") {
		values = append(values, fmt.Sprint(value))
	}
	for _, value := range Map(fields, "data") {
		values = append(values, fmt.Sprint(value))
		if plain, err := base64.StdEncoding.DecodeString(fmt.Sprint(value)); err == nil {
			values = append(values, string(plain))
		}
	}
	return values
}

// Mask hides values in text, whether plain, quoted, in base64 or line by line.
func Mask(text string, values []string) string {
	var forms []string
	for _, value := range values {
		quoted := strconv.Quote(value)
		if len(value) < shortSecret {
			if value != "" {
				text = strings.ReplaceAll(text, quoted, strconv.Quote(Masked))
			}
			continue
		}
		forms = append(forms, value, quoted[1:len(quoted)-1], base64.StdEncoding.EncodeToString([]byte(value)))
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortSecret {
				forms = append(forms, line)
			}
		}
	}
	// Longest first, so that a value that contains another is hidden whole.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, form := range forms {
		text = strings.ReplaceAll(text, form, Masked)
	}
	return text
}
