package render

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetloop/fleetloop/internal/build"
	"github.com/fleetloop/fleetloop/internal/fleet"
	"github.com/fleetloop/fleetloop/internal/object"
)

const opening = "${fleet."

var (
	// placeholder matches the escape, or an opening with whatever follows it.
	placeholder = regexp.MustCompile(`\$\$\{fleet\.|\$\{fleet\.(?:[A-Za-z0-9_.:-]*\})?`)
	wellFormed  = regexp.MustCompile(`^\$\{fleet\.(?:cluster|vars\.(` + fleet.VarName + `))(?::(int|bool))?\}$`)
)

type variables struct{ cluster *fleet.Cluster }

// substitute replaces variables in every object, and renames the generated
// objects whose content that changes, so that the pods that use them restart.
func (r *rendering) substitute(built []object.Object, vars variables) ([]object.Object, error) {
	objects := slices.Clone(built)
	var problems []error
	var renames []string
	for i, o := range built {
		if !strings.Contains(o.JSON(), opening) && !o.ID.IsSecret() {
			continue
		}
		fields, err := vars.inObject(o.Fields())
		if err == nil {
			objects[i], err = o.With(fields)
		}
		if err != nil {
			problems = append(problems, r.variableProblem(o, err))
			continue
		}
		r.warnOfMissedImages(o, vars)
		if o.Generated && objects[i].Digest() != o.Digest() {
			hash, err := build.NameHash(fields)
			problems = append(problems, err)
			name := objects[i].ID.Name
			renames = append(renames, name, name[:len(name)-len(hash)]+hash)
		}
	}
	if err := errors.Join(problems...); err != nil || renames == nil {
		return objects, err
	}
	return objects, rename(objects, strings.NewReplacer(renames...))
}

// rename changes a name wherever it stands. It ends in a hash, so it stands
// nowhere by chance, and it has no character that JSON would escape.
func rename(objects []object.Object, names *strings.Replacer) error {
	for i, o := range objects {
		text := names.Replace(o.JSON())
		if text == o.JSON() {
			continue
		}
		fields, err := object.Parse([]byte(text))
		if err == nil {
			objects[i], err = o.With(fields)
		}
		if err != nil {
			return problemf(o, "%v", err)
		}
	}
	return nil
}

func (v variables) inObject(fields object.Fields) (object.Fields, error) {
	var secretData object.Fields
	if object.IDOf(fields).IsSecret() {
		secretData = object.Map(fields, "data")
	}
	for _, key := range slices.Sorted(maps.Keys(secretData)) {
		plain, err := base64.StdEncoding.DecodeString(object.String(secretData, key))
		if err != nil || !strings.Contains(string(plain), opening) {
			continue
		}
		text, err := v.inText(string(plain))
		if err != nil {
			return nil, err
		}
		secretData[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	replaced, err := v.inValue(fields)
	if err != nil {
		return nil, err
	}
	return replaced.(object.Fields), nil
}

func (v variables) inValue(value any) (_ any, err error) {
	switch value := value.(type) {
	case string:
		if match := wellFormed.FindStringSubmatch(value); match != nil && match[2] != "" {
			return v.typed(value, match[1], match[2])
		}
		return v.inText(value)
	case []any:
		for i := range value {
			if value[i], err = v.inValue(value[i]); err != nil {
				return nil, err
			}
		}
	case object.Fields:
		replaced := make(object.Fields, len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			newKey, err := v.inText(key)
			if err != nil {
				return nil, err
			} else if _, taken := replaced[newKey]; taken {
				return nil, fmt.Errorf("two keys become %q once variables are replaced; remove one", newKey)
			}
			if replaced[newKey], err = v.inValue(value[key]); err != nil {
				return nil, err
			}
		}
		return replaced, nil
	}
	return value, nil
}

// A variableError is about one placeholder.
type variableError struct{ placeholder, cause string }

func (e *variableError) Error() string { return e.placeholder + " " + e.cause }

func (v variables) inText(text string) (_ string, err error) {
	if !strings.Contains(text, opening) {
		return text, nil
	}
	text = placeholder.ReplaceAllStringFunc(text, func(found string) (value string) {
		switch match := wellFormed.FindStringSubmatch(found); {
		case found == "$"+opening:
			return opening
		case err != nil:
		case match == nil:
			err = &variableError{found, "is not a variable; write ${fleet.cluster} or ${fleet.vars.NAME}, or $${fleet. for the text itself"}
		case match[2] != "":
			err = &variableError{found, "has a type, so it must be a whole value and not in a key or a Secret's data; drop the :" + match[2]}
		default:
			value, err = v.lookUp(found, match[1])
		}
		return value
	})
	return text, err
}

// lookUp takes "" for the cluster's name.
func (v variables) lookUp(found, name string) (string, error) {
	value, ok := v.cluster.Vars[name]
	if name == "" {
		return v.cluster.Name, nil
	} else if !ok {
		return "", &variableError{found, fmt.Sprintf("is not set; add %s to spec.vars in %s, or to clusterDefaults", name, v.cluster.File)}
	}
	return value, nil
}

func (v variables) typed(found, name, kind string) (any, error) {
	text, err := v.lookUp(found, name)
	if err != nil {
		return nil, err
	}
	if number, err := strconv.ParseInt(text, 10, 64); err == nil && kind == "int" {
		return number, nil
	} else if word := strings.ToLower(text); kind == "bool" && (word == "true" || word == "false") {
		return word == "true", nil
	}
	wanted := map[string]string{"int": "a whole number", "bool": "true or false"}[kind]
	return nil, &variableError{found, fmt.Sprintf("must be %s, but it is %q for %s", wanted, text, v.cluster.File)}
}

// warnOfMissedImages finds images: entries that would have matched, had kustomize seen the final text.
func (r *rendering) warnOfMissedImages(o object.Object, vars variables) {
	if len(r.built.Images) == 0 {
		return
	}
	for _, container := range object.Containers(object.PodSpec(o.Fields())) {
		written := object.String(container, "image")
		final, _ := vars.inText(written)
		for _, entry := range r.built.Images {
			name, _ := vars.inText(entry.Name)
			if rest, ok := strings.CutPrefix(final, name); ok && written != final && !tookEffect(entry, written) && (rest == "" || rest[0] == ':' || rest[0] == '@') {
				r.warnf("%s: the images: entry %s misses %s in %s, because kustomize sees only the placeholder; give the manifest a plain name, and put the variable in newName or newTag",
					entry.File, entry.Name, written, o.ID)
			}
		}
	}
}

func tookEffect(entry build.Image, image string) bool {
	return strings.HasPrefix(image, entry.NewName) && strings.Contains(image, entry.NewTag) && strings.HasSuffix(image, entry.Digest)
}
