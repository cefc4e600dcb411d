package fleet

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fleetloop/fleetloop/internal/document"
)

// ErrNoClusters is for the commands that have nothing to do without a cluster.
var ErrNoClusters = errors.New("the fleet has no clusters; add a directory under clusters/")

// A Fleet is a fleet repo's configuration at one commit.
type Fleet struct {
	Settings
	// Clusters are sorted by name, and include those with an Err.
	Clusters []*Cluster
}

// Cluster returns the cluster of that name, or nil.
func (f *Fleet) Cluster(name string) *Cluster {
	i, found := slices.BinarySearchFunc(f.Clusters, name, func(c *Cluster, name string) int { return strings.Compare(c.Name, name) })
	if !found {
		return nil
	}
	return f.Clusters[i]
}

// Load reads the fleet whose top is dir. An error concerns the whole fleet;
// what is wrong with one cluster is in its Err, and spoils no other.
func Load(files fs.FS, dir string) (*Fleet, error) {
	if _, err := fs.Stat(files, dir); errors.Is(err, fs.ErrNotExist) {
		return nil, document.Problemf(dir, 0, "there is no such directory; check --path")
	}
	settings, err := loadSettings(files, dir)
	if err != nil {
		return nil, err
	}
	top := path.Join(dir, "clusters")
	entries, err := fs.ReadDir(files, top)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, document.Problemf(top, 0, "there is no such directory; a fleet keeps each cluster's overlay in clusters/<name>/")
	} else if err != nil {
		return nil, err
	}
	fleet := &Fleet{Settings: settings}
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") {
			continue
		}
		switch info, err := fs.Stat(files, path.Join(top, name)); {
		case err != nil:
			fleet.Clusters = append(fleet.Clusters, &Cluster{Name: name, Err: err})
		case info.IsDir():
			fleet.Clusters = append(fleet.Clusters, loadCluster(files, dir, name, settings))
		case isNamed(name, "fleet"):
			return nil, document.Problemf(path.Join(top, name), 0, "the file is not read here; move it to %s", path.Join(dir, "fleet.yaml"))
		}
	}
	return fleet, nil
}

// isNamed reports whether someone who saved name meant base.yaml.
func isNamed(name, base string) bool {
	stem, extensions, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ".")
	return (stem == base || stem == base+"s") && slices.Contains([]string{"yaml", "yml", "json", "yaml.txt", "yml.txt", "yaml.yaml"}, extensions)
}

// A manifest is one decoded file of ours.
type manifest[Spec any] struct {
	Header
	Spec Spec `json:"spec"`

	file string // empty if there is none
	root *yaml.Node
}

// read decodes dir's file for kind, if it has one. A near miss in its name is
// read or refused, never ignored: the settings in it may be the safe ones.
func read[Spec any](files fs.FS, dir, kind string) (m manifest[Spec], err error) {
	entries, err := fs.ReadDir(files, dir)
	if err != nil {
		return m, err
	}
	base := strings.ToLower(kind)
	var text []byte
	for _, entry := range entries {
		file := path.Join(dir, entry.Name())
		if entry.IsDir() || !isNamed(entry.Name(), base) {
			continue
		}
		content, err := fs.ReadFile(files, file)
		exact := entry.Name() == base+".yaml" || entry.Name() == base+".yml"
		switch {
		case err != nil:
			return m, err
		case !exact && !strings.Contains(string(content), Group) && strings.HasPrefix(strings.ToLower(entry.Name()), base+"s"):
			continue // clusters.yaml may well hold another API's Clusters
		case !exact:
			return m, document.Problemf(file, 0, "the file is not read under this name; rename it to %s.yaml", base)
		case m.file != "":
			return m, document.Problemf(file, 0, "%s exists too; keep one of them", m.file)
		}
		m.file, text = file, content
	}
	roots, err := document.Parse(m.file, text)
	if err != nil || len(roots) == 0 {
		return m, err
	}
	if len(roots) > 1 {
		return m, document.Problemf(m.file, roots[1].Line, "a second document; the file holds one %s", kind)
	}
	m.root = roots[0]
	var faults document.Faults
	if got := document.Text(m.root, "apiVersion"); got != APIVersion {
		faults.Addf("apiVersion", "must be %s, not %q; if this file is a manifest for the cluster, give it another name", APIVersion, got)
	} else if got := document.Text(m.root, "kind"); got != kind {
		faults.Addf("kind", "must be %s, not %q", kind, got)
	} else {
		faults = document.Decode(m.root, &m)
	}
	return m, m.report(faults)
}

func (m manifest[Spec]) report(faults document.Faults) error { return faults.In(m.file, m.root) }
