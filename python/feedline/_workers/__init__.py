"""Worker processes, for Python code that the engine's threads cannot run side by side.

Nothing here imports PyTorch. A module imports only modules listed above it.

    descriptors   who may hold a descriptor, and the lifeline that ends a child with its parent
    memory        nameless shared files and their mappings
    shared_list   SharedList
    channel       messages over a socket
    blocks        the reused buffers that carry a worker's results
    pickling      how results, arrays and tensors are written for another process
    snapshot      a job, pickled once for all its workers
    failure       exceptions and deaths, as the parent learns of them
    serve         a worker's life
    hazards       what makes a fork unsafe
    template      the warm process that forks workers under spawn and forkserver
    launch        the three ways to start workers
    crew          the parent's view of running workers
    pool          workers that many threads borrow
"""
