#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4, ADDITIONS = 100000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int total;

static void *add(void *unused) {
	for (int i = 0; i < ADDITIONS; i++) {
		pthread_mutex_lock(&lock);
		total++;
		pthread_mutex_unlock(&lock);
	}
	return unused;
}

int main(void) {
	void *library = dlopen("./libround.so", RTLD_NOW);
	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	int (*round_number)(void) = dlsym(library, "round_number");

	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, add, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	printf("round %d: %d\n", round_number(), total);
}
