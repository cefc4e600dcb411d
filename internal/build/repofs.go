package build

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/fleetloop/fleetloop/internal/document"
	"github.com/fleetloop/fleetloop/internal/object"
	"github.com/fleetloop/fleetloop/internal/sandbox"
)

// mountPoint is where kustomize sees the repo. It is not "/", where a path with
// too many ".." would be cleaned into one that exists.
const mountPoint = "/fleetloop-repo"

// A repoFS is the file system of one build, inside the child.
type repoFS struct {
	// kustomize calls only the two methods defined here; the rest see nothing.
	filesys.FileSystem

	overlay string
	ask     sandbox.Ask
	entries map[string]entry
	// vetted holds how many objects each directory and file brings.
	vetted map[string]int

	manifests []string
	separable bool
	// batch, if set, is what to serve of each manifest.
	batch map[string]string

	trackOrigins bool
	wantsOrigins bool // the overlay itself asks for origin annotations
	ownSchema    bool
	images       []Image
	secretValues []string
	problem      *document.Problem // the first
}

func newRepoFS(overlay string, ask sandbox.Ask) *repoFS {
	return &repoFS{
		FileSystem: filesys.MakeFsInMemory(), overlay: overlay, ask: ask, trackOrigins: true, separable: true,
		entries: map[string]entry{}, vetted: map[string]int{},
	}
}

// lookUp takes a path from the repo's top.
func (r *repoFS) lookUp(name string) entry {
	found, known := r.entries[name]
	if !known {
		answer, err := r.ask([]byte(name))
		if err != nil {
			return entry{kind: refused, content: err.Error()}
		}
		found = decodeEntry(answer)
		r.entries[name] = found
	}
	return found
}

func (r *repoFS) open(absolute string) (entry, error) {
	name, inside := strings.CutPrefix(path.Clean(absolute)+"/", mountPoint+"/")
	if !inside {
		return entry{}, fmt.Errorf("%s leads outside the repository", absolute)
	}
	found := r.lookUp(path.Clean(name))
	switch found.kind {
	case missing:
		return entry{}, &fs.PathError{Op: "open", Path: absolute, Err: fs.ErrNotExist}
	case refused:
		return entry{}, r.refuse(&document.Problem{Message: found.content})
	default:
		return found, nil
	}
}

func (r *repoFS) refuse(problem *document.Problem) error {
	if r.problem == nil {
		r.problem = problem
	}
	return problem
}

// CleanedAbs splits a path into directory and file. A file counts as being where
// its link is, so that a link to anywhere in the repo reads like a copy.
func (r *repoFS) CleanedAbs(absolute string) (filesys.ConfirmedDir, string, error) {
	found, err := r.open(absolute)
	if err != nil {
		return "", "", err
	} else if found.kind == directory {
		return filesys.ConfirmedDir(path.Join(mountPoint, found.resolved)), "", nil
	}
	return filesys.ConfirmedDir(path.Dir(absolute)), path.Base(absolute), nil
}

// ReadFile returns a file. kustomize has no option for origins, only a field of
// the top kustomization, so that one is served with the field added.
func (r *repoFS) ReadFile(absolute string) ([]byte, error) {
	found, err := r.open(absolute)
	switch part, inBatches := r.batch[found.resolved]; {
	case inBatches:
		return []byte(part), nil
	case err != nil:
		return nil, err
	case found.kind == directory:
		return nil, fmt.Errorf("%s is a directory", absolute)
	case !r.trackOrigins || found.resolved != r.kustomizationIn(r.overlay):
		return []byte(found.content), nil
	}
	var top object.Fields
	if err := yaml.Unmarshal([]byte(found.content), &top); err != nil {
		return nil, err
	}
	metadata, _ := top["buildMetadata"].([]any)
	top["buildMetadata"] = append(metadata, types.OriginAnnotations)
	return json.Marshal(top)
}

// kustomizationIn returns the real path of dir's kustomization, or "".
func (r *repoFS) kustomizationIn(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if found := r.lookUp(path.Join(dir, name)); found.kind == regular {
			return found.resolved
		}
	}
	return ""
}
