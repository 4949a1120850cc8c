package upgrade

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/queue/queue"
	"github.com/queue/queue/internal/store"
)

// A release adds its new migrations and its store.Revision to these lists. Their entries never change.
var (
	releasedMigrations = map[string]string{
		"migrations/0001_tables.sql":       "d14c028e4ea2c512aa6e3c168844b4c4bd0006b97f8d479cbb4334e4b5e704c7",
		"migrations/0002_state_tables.sql": "8e53121c5be45fff2bbd58df60bb9eb8fa57c23a310da802ed37863aa2287502",
	}
	releasedRoutines = map[int]string{
		1: "6bee53f1702aabbedaade7077ff9ea4ef830944e881717083d4df1fba6f78584",
	}
)

// checksum is the SHA-256 of the files that match, one after another.
func checksum(t *testing.T, files fs.FS, pattern string) string {
	t.Helper()
	names, err := fs.Glob(files, pattern)
	require.NoError(t, err)
	require.NotEmpty(t, names, pattern)
	sum := sha256.New()
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		require.NoError(t, err)
		sum.Write(text)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	t.Parallel()
	for name, want := range releasedMigrations {
		assert.Equal(t, want, checksum(t, store.Current.Files, name), "%s is released: undo the edit, and add a migration", name)
	}
	names, err := fs.Glob(store.Current.Files, "migrations/*.sql")
	require.NoError(t, err)
	assert.Len(t, names, store.Version, "store.Version must be the number of migrations")
}

// checkRoutines returns an error if databases that have a released revision would not get r's routines.
func checkRoutines(t *testing.T, r store.Release, released map[int]string) error {
	t.Helper()
	for revision, sum := range released {
		if revision > r.Revision || revision == r.Revision && sum != checksum(t, r.Files, "routines/*.sql") {
			return fmt.Errorf("the routines differ from revision %d, which is released: raise store.Revision above it", revision)
		}
	}
	return nil
}

func TestChangedRoutinesHaveANewRevision(t *testing.T) {
	t.Parallel()
	sum := checksum(t, store.Current.Files, "routines/*.sql")
	t.Logf("to release these routines, add to releasedRoutines: %d: %q", store.Revision, sum)
	require.NoError(t, checkRoutines(t, store.Current, releasedRoutines))

	released, edited := map[int]string{store.Revision: sum}, laterRevision(t, 1, "-- an edit")
	require.NoError(t, checkRoutines(t, store.Current, released))
	require.NoError(t, checkRoutines(t, edited, released))
	edited.Revision = store.Revision
	require.ErrorContains(t, checkRoutines(t, edited, released), "raise store.Revision")
}

// laterRevision returns a release that is n revisions on, whose routines end with the given ones.
func laterRevision(t *testing.T, n int, routines string) store.Release {
	t.Helper()
	files := fstest.MapFS{"routines/zz_later.sql": {Data: []byte(routines)}}
	names, err := fs.Glob(store.Current.Files, "*/*.sql")
	require.NoError(t, err)
	for _, name := range names {
		text, err := fs.ReadFile(store.Current.Files, name)
		require.NoError(t, err)
		files[name] = &fstest.MapFile{Data: text}
	}
	return store.Release{Files: files, Version: store.Version, Revision: store.Revision + n}
}

// nextVersion returns a release with one more migration, which libraries from oldestLibrary on can use.
func nextVersion(t *testing.T, oldestLibrary int, migration, routines string) store.Release {
	t.Helper()
	r := laterRevision(t, 1, routines)
	r.Version++
	r.Files.(fstest.MapFS)[fmt.Sprintf("migrations/%04d_next.sql", r.Version)] = &fstest.MapFile{
		Data: fmt.Appendf(nil, "insert into queue_migration values (%d, %d);\n%s", r.Version, oldestLibrary, migration),
	}
	return r
}

var defaultSchema, _ = store.NewSchema("") // the default name is valid

func migrateTo(t *testing.T, db queue.DB, r store.Release) {
	t.Helper()
	require.NoError(t, defaultSchema.Migrate(t.Context(), db, r))
}
