/* A PMI-1 client library for Open MPI 4, which ignores PMI_FD but loads the library that
 * FLUX_PMI_LIBRARY_PATH names. It has the calls that Open MPI makes, from one thread. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PMI_SUCCESS = 0, PMI_FAIL = -1, PMI_ERR_INVALID_LENGTH = 8 };
enum { MAX_NAME = 256, MAX_KEY = 64, MAX_VALUE = 1024, MAX_LINE = 2048 };

static int server = -1;
static char reply[MAX_LINE];

static int number_from_environment(const char *name, int *number)
{
	const char *text = getenv(name);

	if (!text)
		return PMI_FAIL;
	*number = (int)strtol(text, NULL, 10);
	return PMI_SUCCESS;
}

static int send_all(const char *bytes, size_t size)
{
	while (size > 0) {
		ssize_t sent = send(server, bytes, size, MSG_NOSIGNAL);

		if (sent < 0 && errno == EINTR)
			continue;
		if (sent < 0)
			return PMI_FAIL;
		bytes += sent;
		size -= (size_t)sent;
	}
	return PMI_SUCCESS;
}

/* The server sends one line for each request, so nothing follows the line break. */
static int receive_reply(void)
{
	size_t size = 0;

	while (size == 0 || reply[size - 1] != '\n') {
		ssize_t got = read(server, reply + size, sizeof reply - size);

		if (got < 0 && errno == EINTR)
			continue;
		if (got <= 0)
			return PMI_FAIL;
		size += (size_t)got;
	}
	reply[size - 1] = '\0';
	return PMI_SUCCESS;
}

/* Sends a request, and succeeds if the field after the reply's command is rc=0. */
__attribute__((format(printf, 1, 2))) static int ask(const char *format, ...)
{
	char request[MAX_LINE];
	va_list arguments;

	va_start(arguments, format);
	int size = vsnprintf(request, sizeof request, format, arguments);
	va_end(arguments);
	if (size < 0 || size >= MAX_LINE)
		return PMI_ERR_INVALID_LENGTH;

	if (send_all(request, (size_t)size) != PMI_SUCCESS)
		return PMI_FAIL;
	if (receive_reply() != PMI_SUCCESS)
		return PMI_FAIL;

	const char *status = strchr(reply, ' ');
	return status && strncmp(status, " rc=0", 5) == 0 ? PMI_SUCCESS : PMI_FAIL;
}

/* Copies the value of a successful reply, which is all that follows the field's name. */
static int reply_text(int status, const char *field, char *text, int room)
{
	if (status != PMI_SUCCESS)
		return status;

	const char *start = strstr(reply, field);
	if (!start)
		return PMI_FAIL;
	start += strlen(field);

	size_t size = strlen(start) + 1;
	if (room < 0 || size > (size_t)room)
		return PMI_ERR_INVALID_LENGTH;
	memcpy(text, start, size);
	return PMI_SUCCESS;
}

static int reply_number(int status, const char *field, int *number)
{
	char digits[16];

	status = reply_text(status, field, digits, sizeof digits);
	if (status == PMI_SUCCESS)
		*number = (int)strtol(digits, NULL, 10);
	return status;
}

int PMI_Init(int *spawned)
{
	*spawned = getenv("PMI_SPAWNED") != NULL;
	if (number_from_environment("PMI_FD", &server) != PMI_SUCCESS)
		return PMI_FAIL;
	return ask("cmd=init pmi_version=1 pmi_subversion=1\n");
}

int PMI_Initialized(int *initialized)
{
	*initialized = server >= 0;
	return PMI_SUCCESS;
}

int PMI_Finalize(void)
{
	int status = ask("cmd=finalize\n");

	server = -1;
	return status;
}

/* No reply comes: the call waits here until the launcher kills the rank. */
int PMI_Abort(int code, const char *message)
{
	if (!message)
		message = "";

	int length = (int)strcspn(message, "\n");
	ask("cmd=abort exitcode=%d message=%.*s\n", code, length < MAX_VALUE ? length : MAX_VALUE, message);
	_exit(code);
}

int PMI_Get_rank(int *rank)
{
	return number_from_environment("PMI_RANK", rank);
}

int PMI_Get_size(int *size)
{
	return number_from_environment("PMI_SIZE", size);
}

int PMI_Get_universe_size(int *size)
{
	return reply_number(ask("cmd=get_universe_size\n"), " size=", size);
}

int PMI_Get_appnum(int *appnum)
{
	return reply_number(ask("cmd=get_appnum\n"), " appnum=", appnum);
}

/* The clique is the ranks on this node, whose numbers follow each other. */
int PMI_Get_clique_size(int *size)
{
	return number_from_environment("WIKIGATE_JOB_LOCAL_SIZE", size);
}

int PMI_Get_clique_ranks(int *ranks, int room)
{
	int size = 0;
	int rank = 0;
	int local_rank = 0;

	if (PMI_Get_clique_size(&size) != PMI_SUCCESS || PMI_Get_rank(&rank) != PMI_SUCCESS)
		return PMI_FAIL;
	if (number_from_environment("WIKIGATE_JOB_LOCAL_RANK", &local_rank) != PMI_SUCCESS)
		return PMI_FAIL;
	if (room < size)
		return PMI_ERR_INVALID_LENGTH;

	for (int index = 0; index < size; index++)
		ranks[index] = rank - local_rank + index;
	return PMI_SUCCESS;
}

int PMI_KVS_Get_name_length_max(int *length)
{
	*length = MAX_NAME;
	return PMI_SUCCESS;
}

int PMI_KVS_Get_key_length_max(int *length)
{
	*length = MAX_KEY;
	return PMI_SUCCESS;
}

int PMI_KVS_Get_value_length_max(int *length)
{
	*length = MAX_VALUE;
	return PMI_SUCCESS;
}

int PMI_KVS_Get_my_name(char *name, int room)
{
	return reply_text(ask("cmd=get_my_kvsname\n"), " kvsname=", name, room);
}

int PMI_KVS_Put(const char *name, const char *key, const char *value)
{
	return ask("cmd=put kvsname=%s key=%s value=%s\n", name, key, value);
}

/* Each put has reached the server already. */
int PMI_KVS_Commit(const char *name)
{
	(void)name;
	return PMI_SUCCESS;
}

int PMI_KVS_Get(const char *name, const char *key, char *value, int room)
{
	return reply_text(ask("cmd=get kvsname=%s key=%s\n", name, key), " value=", value, room);
}

int PMI_Barrier(void)
{
	return ask("cmd=barrier_in\n");
}
