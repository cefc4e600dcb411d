package build

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"strings"
	"sync"

	"github.com/fleetloop/fleetloop/internal/source"
)

// A Tree is a repo's files as builds see them. It remembers each file's digest
// and each overlay's build, so make one per commit and share it.
type Tree struct {
	Files source.Files

	mu      sync.Mutex
	digests map[string]digest
	slots   map[string]*slot
}

type digest [sha256.Size]byte

// A slot lets clusters that share an overlay wait for one build of it.
type slot struct {
	sync.Mutex
	result *Result
}

// NewTree wraps files, which must not change while it is in use.
func NewTree(files source.Files) *Tree {
	return &Tree{Files: files, digests: map[string]digest{}, slots: map[string]*slot{}}
}

func (t *Tree) slot(dir string) *slot {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots[dir] == nil {
		t.slots[dir] = &slot{}
	}
	return t.slots[dir]
}

// matches reports whether every path gives the answer that a build once got.
func (t *Tree) matches(read map[string]digest) bool {
	for path, then := range read {
		t.mu.Lock()
		now, known := t.digests[path]
		t.mu.Unlock()
		if !known {
			_, now = t.answer(path)
		}
		if now != then {
			return false
		}
	}
	return true
}

// answer tells a child all there is to know about one path.
func (t *Tree) answer(path string) ([]byte, digest) {
	encoded := t.lookUp(path).encode()
	sum := sha256.Sum256(encoded)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.digests[path] = sum
	return encoded, sum
}

func (t *Tree) lookUp(path string) entry {
	resolved, info, err := t.Files.Resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return entry{kind: missing}
	} else if err != nil {
		return entry{kind: refused, content: err.Error()}
	} else if info.IsDir() {
		return entry{kind: directory, resolved: resolved}
	}
	content, err := t.Files.ReadFile(resolved)
	if err != nil {
		return entry{kind: refused, content: err.Error()}
	}
	return entry{kind: regular, resolved: resolved, content: string(content)}
}

// An entry is what is at a path.
type entry struct {
	kind     entryKind
	resolved string // the path with its links followed
	content  string // of a file, or the reason for refusing
}

type entryKind byte

const (
	missing entryKind = iota
	refused
	directory
	regular
)

func (e entry) encode() []byte {
	return append([]byte{byte(e.kind)}, e.resolved+"\x00"+e.content...)
}

func decodeEntry(encoded []byte) entry {
	resolved, content, _ := strings.Cut(string(encoded[1:]), "\x00")
	return entry{kind: entryKind(encoded[0]), resolved: resolved, content: content}
}
